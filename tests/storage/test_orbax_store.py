import asyncio
import gc

import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxrl.storage import orbax_store


def test_a_failed_save_leaves_no_write_running_and_logs_nothing(tmp_path, monkeypatch, caplog):
    ended = []

    async def write(self, value, *_):
        for _ in range(100 * value[0]):  # the first fails long before the others
            await asyncio.sleep(0)
        ended.append(value[0])
        raise ValueError(f"no room for {value[0]}")

    monkeypatch.setattr(ocp.type_handlers.NumpyHandler, "_open_and_write", write)
    with pytest.raises(ValueError, match="no room for 0"):
        orbax_store.save(tmp_path / "arrays", {f"a{i}": np.array([i]) for i in range(4)})
    gc.collect()
    assert ended == [0, 1, 2, 3]
    assert not caplog.records
