// Runs the exported Teensy sketch against a mock of Arduino's API.
// Each input line is one period's "switch_closed button_pressed upright". Each output line is the resulting state.
// With --print-command, each output line also has the controller's latest command.
#include <cstdint>
#include <cstdio>
#include <cstring>

enum { LOW, HIGH, INPUT_PULLUP, OUTPUT, LED_BUILTIN };
static int is_grounded[8];
static uint32_t clock_us = UINT32_MAX - 3000000;  // it wraps around during each test

void pinMode(int, int) {}
void digitalWrite(int, int) {}
void delay(int) {}
int digitalRead(int pin) { return is_grounded[pin] ? LOW : HIGH; }
uint32_t micros() { return clock_us; }
struct {
    void begin(int) {}
    void println(int) {}
    void println(const char *) {}
} Serial;

#include "examples/teensy40/teensy40.ino"

int main(int argc, char **argv) {
    const bool prints_command = argc > 1 && strcmp(argv[1], "--print-command") == 0;
    const char *const STATE_NAMES[] = {"off", "arming", "running", "damping", "fallback"};
    setup();
    for (int is_upright; scanf("%d %d %d", &is_grounded[RUN_PIN], &is_grounded[ARM_PIN], &is_upright) == 3;) {
        readings.stamp++;
        readings.gravity[SUREFOOT_GRAVITY_X] = is_upright ? 0 : 1;
        readings.gravity[SUREFOOT_GRAVITY_Z] = -is_upright;
        readings.joint_position[0] = readings.joint_position[1] = 1e-5f * (float)(readings.stamp % 7);  // varies, so it is not frozen
        loop();
        printf("%s", STATE_NAMES[controller.state]);
        if (prints_command) {
            for (const float value : controller.command) printf(" %g", value);
        }
        printf("\n");
        clock_us += SUREFOOT_PERIOD_US;
    }
}
