"""Prints the results of `identify`."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from surefoot.evaluation.metric import format_number
from surefoot.identification.identify import Identification
from surefoot.runtime.signals import format_label


def _create_table(first_heading: str, *headings: str) -> Table:
    return Table(
        first_heading, *(Column(heading, justify="right") for heading in headings), box=box.SIMPLE_HEAD, pad_edge=False
    )


def print_identification(identification: Identification) -> None:
    """Print the changed parameters, the errors on held-out data, and the parameters that were left unchanged."""
    console = Console(markup=False, highlight=False, emoji=False)
    estimate_table = _create_table("", "Declared", "Estimate", "95 % interval")
    error_table = _create_table("RMS error, held out", "Declared", "Fitted", "Noise")
    for estimate in identification.estimates:
        if not estimate.is_unchanged:
            estimate_table.add_row(
                estimate.name,
                format_number(estimate.declared),
                format_number(estimate.value),
                estimate.format_interval(),
            )
    for channel in identification.channels:
        error_table.add_row(
            format_label(channel.name, channel.unit), *map(format_number, (*channel.rms_errors, channel.noise_std))
        )
    console.print(estimate_table, error_table)
    for finding, prefix in (("as declared", "No change detected in"), ("undetermined", "These logs cannot determine")):
        if names := [estimate.name for estimate in identification.estimates if estimate.finding == finding]:
            console.print(f"{prefix}: {', '.join(names)}.")
    for note in identification.notes:
        console.print(note)
