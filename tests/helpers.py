import hashlib
import io
import multiprocessing
import os
import re
import resource
import runpy
import signal
import subprocess
import sys
import tarfile
import tempfile
import traceback
import zipfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("REAL_DATA", ROOT.parent / "shared" / "data")).absolute()


def encoded(content):
    return content.encode() if isinstance(content, str) else content


def md5(data):
    return hashlib.md5(data).hexdigest()


def tar_of(members, compression="gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(encoded(content))
            archive.addfile(info, io.BytesIO(encoded(content)))
    return buffer.getvalue()


def zip_of(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_records(pipe, expected):
    """Every way of reading gives `expected`."""
    assert list(iter(pipe)) == expected
    assert len(pipe) == len(expected)
    for offset in {1, len(expected) // 2, max(len(expected) - 1, 0), len(expected) + 1}:
        assert list(pipe.skip(offset)) == expected[offset:]
    mapped = pipe.to_map_dataset()
    assert [mapped[i] for i in range(len(expected))] == expected
    assert mapped[::2] == expected[::2]
    assert mapped.__getitems__(range(len(expected))[::-1]) == expected[::-1]


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def python(*arguments, check=True, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


class Child:
    """Runs a function in a forked process, which spares it the import of torch."""

    def __init__(self, function, *arguments):
        context = multiprocessing.get_context("fork")
        self._results, sender = context.Pipe(duplex=False)

        def run():
            try:
                sender.send((True, function(*arguments)))
            except BaseException:
                traceback.print_exc()  # Of several ranks, the one that is asked first may not be the one at fault.
                sender.send((False, traceback.format_exc()))

        self.process = context.Process(target=run)
        self.process.start()
        sender.close()

    def result(self, timeout=200):
        """What the function returned, or None if the process died."""
        try:
            assert self._results.poll(timeout), "the child hangs"
            succeeded, value = self._results.recv()
        except EOFError:
            succeeded, value = True, None
        finally:
            self.process.join(10)
            self.process.kill()
        assert succeeded, value
        return value


def forked_script(path, *arguments):
    """What a script prints. It runs in a fork, since a new interpreter takes seconds to import torch."""

    def run():
        for name in [name for name in sys.modules if name.partition(".")[0] == "torchtext"]:
            del sys.modules[name]  # Another test may have loaded the real one.
        sys.argv = [str(path), *map(str, arguments)]
        with redirect_stdout(io.StringIO()) as output:
            runpy.run_path(str(path), run_name="__main__")
        return output.getvalue()

    return Child(run).result()


def on_ranks(count, function):
    """What `function()` returns on each of `count` forked gloo ranks."""
    import torch.distributed as dist

    def rank(number, folder):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", f"file://{folder}/store", world_size=count, rank=number)
        result = function()
        dist.barrier()
        return result

    with tempfile.TemporaryDirectory() as folder:
        children = [Child(rank, number, folder) for number in range(count)]
        try:
            return [child.result() for child in children]
        finally:
            for child in children:
                child.process.kill()


def added_memory(function):
    """How many bytes a forked process's peak heap grows by, mapped files aside. Numpy's arrays count."""
    import tracemalloc

    def measure():
        tracemalloc.start()
        function()
        return tracemalloc.get_traced_memory()[1]

    return Child(measure).result()


@contextmanager
def capped(room=10**9, seconds=20):
    """The system refuses this process more memory, and a hang becomes an error."""

    def hang(*_):
        raise KeyboardInterrupt("It hangs")

    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGVTALRM, hang)
    resource.setrlimit(resource.RLIMIT_DATA, (used + room, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
