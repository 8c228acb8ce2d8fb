from dataclasses import asdict

import click

from edge_har.cli._command import Command, CommandResult


@click.command(cls=Command)
def diagnose_device() -> CommandResult:
    """Check this device's packages, cameras, ports and power.

    Each problem is listed with its remedy. The exit status is 1 if there is one.
    """
    from edge_har.doctor import diagnose

    findings = diagnose()
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        rows.append((finding.status, finding.check, finding.detail))
        if finding.remedy:
            rows.append(("", "", f"-> {finding.remedy}"))
    has_problem = any(finding.status == "problem" for finding in findings)
    return CommandResult({"findings": list(map(asdict, findings))}, [rows], int(has_problem))
