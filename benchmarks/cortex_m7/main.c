/* Runs an exported controller on QEMU's Cortex-M7, with no C runtime, and prints its resource use as JSON. */
#include "surefoot.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_VALUE REGISTER(0xE000E018)
/* With -icount shift=0 an instruction takes 1 ns, and the board's clock runs at 25 MHz. */
#define INSTRUCTIONS_PER_TICK 40u
#define STACK_FILL_PATTERN 0xA5A5A5A5u

extern uint32_t bss_start[], bss_end[], stack_top[];
static surefoot_controller controller;

static void call_semihosting(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print_field(const char *prefix, uint32_t number) {
    char digits[11] = {0}, *first = digits + 10;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    call_semihosting(4, prefix);
    call_semihosting(4, first);
}

__attribute__((noinline)) static void measure_controller(void) {
    print_field("{\"self_test_billionths\": ", (uint32_t)(1e9f * surefoot_self_test()));
    surefoot_readings readings = {.gravity = {0, 0, -1}};
    uint32_t max_ticks = 0;
    surefoot_init(&controller);
    surefoot_arm(&controller);
    /* At 50 Hz, one step in five checks the window of readings. */
    for (uint32_t running = 0; running < 5 && controller.state != SUREFOOT_DAMPING;) {
        for (int i = 0; i < SUREFOOT_MOTORS; i++) { /* legs follow their targets at once, and wheels rest */
            const float angle_rad = controller.motors[i].kp > 0 ? controller.motors[i].position_rad : 0.7f;
            readings.joint_velocity[i] = readings.stamp ? (angle_rad - readings.joint_position[i]) * 1e6f / SUREFOOT_PERIOD_US : 0;
            readings.joint_position[i] = angle_rad;
        }
        readings.stamp++;
        const uint32_t before = SYSTICK_VALUE;
        running += surefoot_step(&controller, &readings, readings.stamp * SUREFOOT_PERIOD_US) == SUREFOOT_RUNNING;
        const uint32_t ticks = (before - SYSTICK_VALUE) & 0xFFFFFF;
        max_ticks = ticks > max_ticks ? ticks : max_ticks;
    }
    print_field(", \"is_running\": ", controller.state == SUREFOOT_RUNNING);
    print_field(", \"instructions\": ", INSTRUCTIONS_PER_TICK * max_ticks);
}

void reset(void) {
    REGISTER(0xE000ED88) |= 0xFu << 20; /* the FPU */
    REGISTER(0xE000E014) = 0xFFFFFF;
    REGISTER(0xE000E010) = 5;
    volatile uint32_t *word = bss_start;
    while (word < bss_end) *word++ = 0;
    while (word < stack_top - 32) *word++ = STACK_FILL_PATTERN;
    measure_controller();
    for (word = bss_end; *word == STACK_FILL_PATTERN;) word++;
    print_field(", \"stack_bytes\": ", 4 * (uint32_t)(stack_top - word));
    call_semihosting(4, "}\n");
    call_semihosting(0x18, (const void *)0x20026);
}

__attribute__((section(".vectors"), used)) static const void *const VECTORS[] = {stack_top, (const void *)reset};
