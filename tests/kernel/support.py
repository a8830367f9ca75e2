import subprocess
import sys

from tests.runtime.support import build_environment


def run_script(script, **variables):
    """Run `script` in a new interpreter with the environment `variables`, and return its stdout."""
    command, env = [sys.executable, "-P", "-c", script], build_environment(**variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
