import signal
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).parents[1] / "released/format_1/classifier.onnx"

SIGNAL_WHILE_ONNX_STARTS = """
import signal, sys, time
import numpy
from camshaft.cli.failures import unwinding_when_terminated
from camshaft.cli.main import main

def watch(frame, event, _):
    is_from_native_code = event == "call" and frame.f_back.f_code.co_name == "_call_with_frames_removed"
    if is_from_native_code and frame.f_globals["__name__"] == "enum":
        sys.setprofile(None)
        signal.raise_signal(int(sys.argv[1]))
"""
AN_IMPORT = """
try:
    with unwinding_when_terminated():
        sys.setprofile(watch)
        import onnx
        time.sleep(20)
except BaseException as error:
    print(repr(error))
"""
A_COMMAND = """
sys.setprofile(watch)
main(sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, "SystemExit(143)"), (signal.SIGINT, "KeyboardInterrupt()")]
)
def test_a_signal_while_a_native_module_starts_unwinds_after_it(number, raised):
    line = [sys.executable, "-c", SIGNAL_WHILE_ONNX_STARTS + AN_IMPORT, str(int(number))]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, raised), done.stderr


@pytest.mark.parametrize("command", [["build", "-o", "model.engine"], ["inspect"]])
def test_any_command_takes_ctrl_c_at_that_moment(command, tmp_path):
    line = [sys.executable, "-c", SIGNAL_WHILE_ONNX_STARTS + A_COMMAND, str(int(signal.SIGINT))]
    done = subprocess.run([*line, *command, MODEL], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (130, "")


def test_one_ctrl_c_ends_an_mcp_server_whose_input_is_open():
    pytest.importorskip("mcp", reason="needs the mcp extra")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "camshaft", "mcp"], text=True, **pipes) as server:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=server.stdin, flush=True)
        assert server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert server.wait(timeout=20) == -signal.SIGINT
        assert "Traceback" not in server.stderr.read()
