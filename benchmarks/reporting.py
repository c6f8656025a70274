"""The one line format that every benchmark prints."""


def print_ratio(
    title: str, *, ours: float, peer: float, unit: str, peer_name: str, target: float | None = None
) -> None:
    """Print our rate beside a peer's. Both are rates, so higher is better."""
    ratio = ours / peer
    verdict = "" if target is None else f" (target {target:g}x: {'met' if ratio >= target else 'MISSED'})"
    print(
        f"{title}: {ours:.4g} {unit} against {peer:.4g} for {peer_name} = {ratio:.2f}x{verdict}", flush=True
    )


def print_figure(
    title: str, value: float, unit: str, *, at_least: float | None = None, under: float | None = None
) -> None:
    """Print a figure that has a bound and no peer."""
    verdict = ""
    if at_least is not None:
        verdict = f" (at least {at_least:g}: {'met' if value >= at_least else 'MISSED'})"
    if under is not None:
        verdict = f" (under {under:g}: {'met' if value < under else 'MISSED'})"
    print(f"{title}: {value:.4g} {unit}{verdict}", flush=True)
