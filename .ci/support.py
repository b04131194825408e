"""Checks telemetry, waste and mail against a real SMTP server, real jobs, a real Prometheus and a mock NVML.

usage: support.py COREYEAR [CHECK...]

It runs as root. With no CHECK named, it runs them all.
"""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support_jobs import check_idle_gpus, check_wasteful_job
from support_mail import check_digests, check_held, check_monthly, check_outbox, check_sendmail
from support_samples import check_collect, check_prometheus

CHECKS = {
    "digests": check_digests,
    "outbox": check_outbox,
    "sendmail": check_sendmail,
    "monthly": check_monthly,
    "job": check_wasteful_job,
    "gpus": check_idle_gpus,
    "collect": check_collect,
    "prometheus": check_prometheus,
    "held": check_held,
}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(CHECKS):
        sys.exit(f"{__doc__}The checks are {', '.join(CHECKS)}.")
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve().parent}:{os.environ['PATH']}"
    for name in sys.argv[2:] or CHECKS:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            CHECKS[name](Path(scratch), stack)


if __name__ == "__main__":
    main()
