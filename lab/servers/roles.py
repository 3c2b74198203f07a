"""The etcd users and read-only roles of Cilium 1.17 and later."""

from typing import Any

from aetcd import rpc

from lab.clients.etcd_admin import EtcdAdmin, EtcdError, prefix_end


def _prefix(prefix: str) -> tuple[bytes, bytes]:
    return prefix.encode(), prefix_end(prefix)


def readable_ranges(cluster: str) -> dict[str, list[tuple[bytes, bytes]]]:
    """What each role may read in the etcd of `cluster`. An empty end means a single key."""
    heartbeat = _prefix("cilium/.heartbeat")
    return {
        "remote": [
            heartbeat,
            _prefix("cilium/state/"),
            (f"cilium/cluster-config/{cluster}".encode(), b""),
            _prefix(f"cilium/synced/{cluster}/"),
        ],
        "local": [
            heartbeat,
            _prefix("cilium/cache/"),
            _prefix("cilium/cluster-config/"),
            _prefix("cilium/synced/"),
        ],
    }


async def enforce_roles(admin: EtcdAdmin, cluster: str) -> None:
    """Creates Cilium's users and roles, and turns authentication on.

    It is safe to repeat if `admin` connects as `admin-<cluster>`.
    """
    auth = rpc.AuthStub(admin.channel)

    async def ensure(method: Any, request: Any) -> None:
        try:
            await admin.call(method, request)
        except EtcdError as error:
            if "already exists" not in str(error):
                raise

    for role, ranges in readable_ranges(cluster).items():
        await ensure(auth.RoleAdd, rpc.AuthRoleAddRequest(name=role))
        for key, end in ranges:
            permission = rpc.Permission(permType=rpc.Permission.READ, key=key, range_end=end)
            grant = rpc.AuthRoleGrantPermissionRequest(name=role, perm=permission)
            await ensure(auth.RoleGrantPermission, grant)
    users = {
        "root": "root",
        f"admin-{cluster}": "root",
        f"local-{cluster}": "local",
        "remote": "remote",
    }
    for user, role in users.items():
        options = rpc.UserAddOptions(no_password=True)
        await ensure(auth.UserAdd, rpc.AuthUserAddRequest(name=user, options=options))
        await ensure(auth.UserGrantRole, rpc.AuthUserGrantRoleRequest(user=user, role=role))
    await ensure(auth.AuthEnable, rpc.AuthEnableRequest())
