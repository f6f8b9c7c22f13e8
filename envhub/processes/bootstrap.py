"""The script that every child process runs: `python bootstrap.py MODULE FUNCTION PATH...`.

It is a file, not `python -c`, because Lightning starts further ranks by running the script again.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = sys.argv[3:]  # first, since envhub itself may be found only on the parent's path

    from envhub.processes.child import enter

    enter(module=sys.argv[1], function=sys.argv[2])
