"""Compiles the output of `surefoot export --to c` for a Cortex-M7, runs it under QEMU, and prints JSON metrics."""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

BOARD_DIRECTORY = Path(__file__).parent / "cortex_m7"
GCC = "arm-none-eabi-gcc -std=c99 -O2 -mcpu=cortex-m7 -mfpu=fpv5-d16 -mfloat-abi=hard -ffunction-sections -nostartfiles"
TEENSY_4_DEFINE = "-D__IMXRT1062__"
QEMU = "qemu-system-arm -M mps2-an500 -display none -monitor none -serial none -semihosting -icount shift=0 -kernel"


def run_tool(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT, text=True, timeout=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    source_directory = parser.parse_args().directory / "src"
    with tempfile.TemporaryDirectory() as scratch_directory:
        program = Path(scratch_directory, "program.elf")
        inputs = [BOARD_DIRECTORY / "main.c", *source_directory.glob("*.c"), "-lm"]
        options = [TEENSY_4_DEFINE, "-I", source_directory, "-T", BOARD_DIRECTORY / "board.ld", "-Wl,--gc-sections"]
        run_tool(*GCC.split(), *options, *inputs, "-o", program)
        sizes = dict(re.findall(r"^\.(\w+) +(\d+)", run_tool("arm-none-eabi-size", "-A", program), re.MULTILINE))
        text, progmem, data, bss = (int(sizes.get(name, 0)) for name in ("text", "progmem", "data", "bss"))
        metrics = json.loads(run_tool(*QEMU.split(), program))
        metrics |= {"flash_bytes": text + progmem + data, "ram_bytes": data + bss + metrics["stack_bytes"]}
        metrics["code_bytes"] = text  # part of flash_bytes; the Teensy 4 also copies it to RAM
        metrics["uses_heap"] = any(name in run_tool("arm-none-eabi-nm", program) for name in ("malloc", "sbrk"))
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
