import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from hf_dedup.kernels.hash_tables import COUNTER_SLOTS, bound_common_length
print(bound_common_length(np.arange(5), np.arange(3), np.zeros(COUNTER_SLOTS, np.int32)))
"""


def test_truncated_machine_code_is_recompiled(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True) == "3\n"
        index_path, code_path = (next(tmp_path.rglob(pattern)) for pattern in ("*.nbi", "*.nbc"))
        index_path.write_bytes(b"")
        code_path.write_bytes(code_path.read_bytes()[:64])
