"""A forked command is as good as an ordinary one, for the tests that use it."""

import subprocess

import psutil
import pytest
from preloading import ORDINARY

from helpers import ENVIRONMENT, is_alive, run, wait_for

pytestmark = pytest.mark.usefixtures("preloaded")


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise SystemExit(3)", 3)])
@pytest.mark.parametrize("kind", [{}, ORDINARY], ids=["forked", "ordinary"])
def test_it_gets_its_surroundings_and_ends_as_any_program(tmp_path, kind, ending, status):
    (tmp_path / "Snakefile").write_text(
        "import atexit, os, threading\n"
        "atexit.register(print, os.environ['LAST_WORDS'], os.getcwd(), end='')\n"
        "def outlast():\n"
        "    threading.main_thread().join()\n"
        "    print('A thread.', end=' ')\n"
        "threading.Thread(target=outlast).start()\n"
        f"{ending}\n"
    )
    environment = kind | {"LAST_WORDS": "Bye from"}
    result = run("snakemake", "--list-rules", cwd=tmp_path, env=environment, check=False)
    assert result.stdout.endswith(f"A thread. Bye from {tmp_path}") and result.returncode == status


def test_it_does_not_outlive_the_process_that_asked_for_it(tmp_path):
    (tmp_path / "Snakefile").write_text(
        "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(300)\n"
    )
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "stdout": subprocess.PIPE}
    with subprocess.Popen(["snakemake", "--list-rules"], **options) as client:
        command = psutil.Process(int(client.stdout.readline()))
        client.kill()
    wait_for(lambda: not is_alive(command))
