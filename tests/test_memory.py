import pytest

from estimix import memory

MB = 10**6
V2 = ("0::/pod/job", "sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
V1 = (
    "5:cpu,cpuacct:/\n4:memory:/pod/job",
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
)


@pytest.mark.parametrize("version", [V1, V2])
@pytest.mark.parametrize("capped", ["pod/job", "pod", ""])
def test_a_containers_cap_is_heeded(tmp_path, monkeypatch, version, capped):
    membership, mount, cap, use, cache = version
    files = {
        "proc/self/cgroup": membership,
        f"{mount}/pod/job/{cap}": "max",
        f"{mount}/{capped}/{cap}": 100 * MB,
        f"{mount}/{capped}/{use}": 90 * MB,
        f"{mount}/{capped}/memory.stat": f"anon {60 * MB}\n{cache} {30 * MB}",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    memory.require(39 * MB // 8, "This", "")
    with pytest.raises(ValueError, match="This would need 41 MB"):
        memory.require(41 * MB // 8, "This", "")
