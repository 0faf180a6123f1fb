"""The `swiglu` command, as it is installed."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import swiglu
from models import save_gguf, tiny_model
from swiglu.check import Run, verdict

SWIGLU = str(Path(sys.executable).with_name("swiglu"))
# It prints each signal's number, and ends at SIGTERM.
LISTENER = """
import signal
awaited = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(number.name, flush=True)
exit(7)"""
LISTEN = [SWIGLU, "run", sys.executable, "-c", LISTENER]


@pytest.fixture(autouse=True)
def interruptible():
    """A shell's background jobs ignore SIGINT, and the command would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def run(*arguments, input=None, **variables):
    command, environment = [SWIGLU, *map(str, arguments)], os.environ | variables
    return subprocess.run(command, env=environment, input=input, capture_output=True, text=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_gguf(tiny_model("qwen2"), tmp_path_factory.mktemp("command") / "a model $x.gguf")


@pytest.fixture
def bench(programs, model, tmp_path):
    (tmp_path / "model.gguf").symlink_to(model)
    flags = "-p", "4", "-n", "0", "-r", "1", "-t", "1"
    return [programs / "llama-bench", "-m", tmp_path / "model.gguf", *flags]


def test_the_command_needs_no_other_package_and_has_the_headers_version():
    code = "import sys, swiglu.__main__; assert not {'torch', 'cffi', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    header = Path(__file__).parents[2].joinpath("include/swiglu.h").read_text()
    assert f'SWIGLU_VERSION "{run("--version").stdout.split()[1]}"' in header


def test_the_libraries_name_no_openmp_and_no_folder():
    module = Path(run("path").stdout.removesuffix("\n"))
    for library in module, module.with_name("libswiglu.so"):
        dynamic = subprocess.check_output(["readelf", "--dynamic", library], text=True)
        assert "libc.so" in dynamic and not re.search("omp|PATH", dynamic)


def test_streams_arguments_variables_and_status_pass_through():
    script = 'cat; echo "$1" $SWIGLU_GGML_PACK$SWIGLU_GGML_EXACT $LD_PRELOAD; echo own >&2; exit 3'
    command = "sh", "-c", script, "--", "$(a) --pack"
    result = run("run", "--pack", "--exact", "--", *command, input="in ", LD_PRELOAD="libm.so.6")
    assert (result.returncode, result.stdout) == (
        3,
        f"in $(a) --pack 11 libm.so.6 {swiglu.MODULE}\n",
    )
    assert result.stderr.startswith("own\nswiglu: never active in sh: it used no ggml")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGINT, signal.SIGPIPE])
def test_it_dies_as_the_command_did(number):
    assert run("run", "sh", "-c", f"ulimit -c 0; kill -{number:d} $$").returncode == -number


def test_a_command_that_cannot_run_is_named():
    for command, status in ("no-such-program", 127), ("/", 126):
        result = run("run", "--", command)
        assert result.returncode == status and f"cannot run {command}" in result.stderr
    assert "name a command" in run("run", "--").stderr


def test_signals_are_passed_on():
    with subprocess.Popen(LISTEN, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGUSR1:
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        process.terminate()
    assert process.returncode == 7


def test_killing_it_ends_the_command(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(LISTEN, stdout=subprocess.PIPE, env=environment) as process:
        process.stdout.readline()
        process.kill()
        process.communicate(timeout=300)  # The pipe ends only with the command.
    assert process.returncode == -signal.SIGKILL


def test_ctrl_c_arrives_once():
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *LISTEN]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # so that a second one could not merge with the first
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(ours, b"\3")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.stdout.read() == ""
    os.close(ours), os.close(theirs)


def test_it_knows_whether_the_module_was_active_though_stderr_is_hidden(bench):
    hidden = "sh", "-c", '"$@" 2>/dev/null', "--", *bench
    result = run("run", "--", *hidden)
    assert (result.returncode, result.stderr) == (0, "") and "pp4" in result.stdout
    assert re.search(
        "never active in sh: .*portable", run("run", *hidden, SWIGLU_ISA="portable").stderr
    )


def test_it_runs_from_a_folder_with_a_space(bench, tmp_path):
    shutil.copytree(swiglu.MODULE.parent, tmp_path / "my things/swiglu")
    result = run("run", "--exact", *bench, PYTHONPATH=str(tmp_path / "my things"))
    assert "with exact activations" in result.stderr and "never active" not in result.stderr


def test_check_races_three_sides(programs, model, tmp_path):
    spy = tmp_path / "llama-bench"
    record = f'echo "${{LD_PRELOAD##*/}} $SWIGLU_GGML_PACK" >>{tmp_path}/sides'
    spy.write_text(f'#!/bin/sh\n{record}\nexec {programs}/llama-bench "$@"\n')
    spy.chmod(0o755)
    flags = "check", model, "--llama-bench", spy, "--prompts", 8, "--generate", 2, "--depth", 16
    flags += "--threads", 1, "--rounds", 1
    result = run(*flags, "--json", LD_PRELOAD=str(swiglu.MODULE), SWIGLU_GGML_PACK="1")
    row = json.loads(result.stdout)
    assert (tmp_path / "sides").read_text() == "libggml-swiglu.so \n \nlibggml-swiglu.so 1\n"
    for side in "without", "with", "pack":
        assert all(row[side][test] > 0 for test in ("pp8", "tg2", "pp8 @ d16", "tg2 @ d16"))
    assert "round 1 of 1: --pack" in result.stderr
    assert re.search(r"(?s)active on.*generation after 16 .*that, --pack \w", run(*flags).stdout)

    result = run(*flags, SWIGLU_ISA="portable")
    assert result.returncode == 1 and re.search("never active.*portable", result.stderr)
    assert "failed" in run("check", spy, "--llama-bench", spy).stderr
    assert "absent.gguf" in run("check", "absent.gguf", "--llama-bench", spy).stderr
    assert "comma" in run("check", "a,b.gguf", "--llama-bench", spy).stderr
    assert "give --llama-bench" in run("check", model, "--llama-bench", "absent").stderr


@pytest.mark.parametrize(
    "prompts, generations, expected",
    [
        ((400, 400), (10, 10), "pays: 2.00 times"),
        ((25, 25), (10, 10), "does not pay: 0.50 times"),
        ((200, 200), (8, 8), "is faster in prompt of 8, but slower in generation after 16"),
        ((102, 102), (10, 10), "makes no clear difference"),
        ((99, 150), (10, 10), "makes no clear difference"),
    ],
)
def test_a_verdict_needs_a_gain_that_every_round_shows(prompts, generations, expected):
    def runs(*speeds):
        return [Run({"pp8": p, "tg2 @ d16": g}, {}, {}, []) for p, g in zip(*speeds, strict=True)]

    assert verdict(runs(prompts, generations), runs((100, 100), (10, 10))).startswith(expected)


def test_the_status_passes_though_the_temporary_folder_was_cleaned():
    result = run("run", "sh", "-c", 'rm -- "$SWIGLU_GGML_STATUS"; exit 3')
    assert (result.returncode, result.stderr) == (3, "")


def test_check_refuses_flags_that_repeat_a_test(programs, model):
    flags = "--prompts", 2, "--generate", 0, "--depth", 0, "--rounds", 1, "--threads", 1
    flags += "--llama-bench", programs / "llama-bench", "--flags=-b 32,64"
    result = run("check", model, *flags)
    assert result.returncode == 1 and "one value" in result.stderr
