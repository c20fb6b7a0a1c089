/* QEMU's mps2-an500. It loads .data in place.
 * As on the Teensy 4 (teensy4/imxrt1062.ld in PaulStoffregen/cores), constants take RAM unless they are in .progmem. */
ENTRY(reset)
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) }
    .progmem : { *(.progmem*) }
    . = 0x20000000;
    .data : { *(.rodata*) *(.data*) }
    .bss : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; }
    stack_top = 0x20020000;
}
