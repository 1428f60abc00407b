from omni_demo.hosts import machine


def pretend_gpu(report, folder, monkeypatch):
    """Make nvidia-smi print `report`: a name, free MiB, compute capability and driver.

    The machine has all else that a GPU needs: `folder` holds its compiler and its Python.h.
    """
    for name in ("nvidia-smi", "gcc"):
        (folder / name).write_text(f"#!/bin/sh\necho '{report}'\n")
        (folder / name).chmod(0o755)
    (folder / "Python.h").touch()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "_python_headers", lambda: folder)
    monkeypatch.setattr(machine, "_cuda_of_torch", lambda: 13)
    monkeypatch.setattr(machine, "LEAST_RAM_BYTES", 0)
