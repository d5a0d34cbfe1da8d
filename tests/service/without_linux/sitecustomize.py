"""On `PYTHONPATH`, it takes from each Python process what Linux has and macOS lacks."""

import errno
import fcntl
import mmap
import os
import resource
import select
import signal
import socket
import sys
import time
import types

ABSENT = {
    os: "memfd_create sched_getaffinity sched_setaffinity pidfd_open eventfd pipe2 O_TMPFILE "
    "O_PATH posix_fadvise posix_fallocate fdatasync copy_file_range splice getxattr waitid",
    fcntl: "F_SETSIG F_SETLEASE F_GETLEASE F_SETPIPE_SZ F_ADD_SEALS F_OFD_SETLK",
    mmap: "MADV_REMOVE MADV_HUGEPAGE MADV_DONTFORK MAP_POPULATE",
    resource: "prlimit RUSAGE_THREAD",
    select: "epoll",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo SIGRTMIN",
    socket: "TCP_CORK TCP_QUICKACK TCP_KEEPIDLE TCP_USER_TIMEOUT SO_PEERCRED MSG_MORE",
    time: "pthread_getcpuclockid CLOCK_BOOTTIME",
}
FOLDERS = ("/proc/", "/sys/", "/dev/shm/")
SYMBOLS = ("prctl", "mallopt", "malloc_trim", "inotify_init1")
MOST_OPEN_FILES = 10240


def hide(path):
    if f"{path}/".startswith(FOLDERS):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)


def stat(path, *, real=os.stat, **options):
    hide(path)
    return real(path, **options)


def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.mkdir"):
        hide(arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in SYMBOLS:
        raise AttributeError(arguments[1])
    elif event == "resource.setrlimit" and arguments[1][0] > MOST_OPEN_FILES:
        raise ValueError("current limit exceeds maximum limit")


class System(types.ModuleType):
    @property
    def platform(self):
        """Libraries are told the truth, or they would look for their macOS builds."""
        return (
            "darwin"
            if "jitserve" in (sys._getframe(1).f_globals.get("__package__") or "")
            else "linux"
        )


for module, names in ABSENT.items():
    for name in names.split():
        vars(module).pop(name, None)
if hasattr(os, "process_cpu_count"):  # Since Python 3.13. On Linux it reads the affinity.
    os.process_cpu_count = os.cpu_count
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
sys.modules["sys"].__class__ = System
del vars(sys)["platform"]  # Python 3.14 would read it there, past the property.
os.stat = stat  # It has no audit event.
sys.addaudithook(refuse)
