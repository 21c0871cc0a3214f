"""Run every benchmark, or the named ones: `python benchmarks [NAME...]`."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = {
    path.stem: path
    for path in sorted(Path(__file__).parent.glob("[!_]*.py"))
    if '__name__ == "__main__"' in path.read_text("utf-8")
}

if unknown := set(sys.argv[1:]) - set(SCRIPTS):
    sys.exit(f"No benchmark named {', '.join(unknown)}. There are: {', '.join(SCRIPTS)}.")
failed = [name for name in sys.argv[1:] or SCRIPTS if subprocess.call([sys.executable, SCRIPTS[name]])]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
