"""Runs every benchmark, each in a process of its own, or those that are named."""

import pkgutil
import subprocess
import sys

import benchmarks

NOT_BENCHMARKS = {"__main__", "reporting", "timing", "plain_decoding", "gpu_check", "lerobot_peer"}


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if not module.ispkg]
    failed = []
    for name in sys.argv[1:] or [name for name in found if name not in NOT_BENCHMARKS]:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
