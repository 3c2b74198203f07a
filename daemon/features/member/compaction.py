"""Compacts the exporter's own etcd, so that its history does not fill its memory volume."""

import asyncio

import structlog
from aetcd import rpc

from clustermesh.etcd import Connection, EtcdError, connect
from clustermesh.peers.etcd_config import EtcdConfig

log = structlog.get_logger()


class Compactor:
    """Once a period, discards the history from before the previous period.

    A reader thus has at least one period to finish a listing or to resume a watch. An etcd that has
    filled its quota refuses writes until it is told to go on, so this also repairs that.
    """

    def __init__(self, etcd: EtcdConfig, period: float) -> None:
        self.compactions = 0
        self.database_bytes = 0
        self._etcd = etcd
        self._period = period
        self._etcd_id = 0
        self._previous = 0  # etcd's revision one period ago
        self._compacted = 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            try:
                async with connect(self._etcd) as connection:
                    await self._maintain(connection)
            except EtcdError as error:
                log.warning("cannot compact etcd; will retry", error=str(error))

    async def _maintain(self, connection: Connection) -> None:
        call, maintenance = connection.maintain, connection.maintenance
        if connection.etcd_id != self._etcd_id:
            self._etcd_id, self._previous, self._compacted = connection.etcd_id, 0, 0
        self.database_bytes = (await call(maintenance.Status, rpc.StatusRequest())).dbSize
        alarms = (await call(maintenance.Alarm, rpc.AlarmRequest(action="GET"))).alarms
        full = [alarm for alarm in alarms if alarm.alarm == rpc.NOSPACE]
        revision = connection.revision if full else self._previous
        self._previous = connection.revision
        if revision > self._compacted:
            # Noted first, since etcd refuses a repeat even if we never got its answer.
            self._compacted = revision
            request = rpc.CompactionRequest(revision=revision, physical=True)
            await connection.call(connection.kv.Compact, request)
            self.compactions += 1
        for alarm in full:
            log.error(
                "etcd has filled its quota; discarding all its history",
                size=self.database_bytes,
                fix="raise the chart's mesh.etcd.quotaMiB, or lower mesh.etcd.compactionPeriod",
            )
            await call(maintenance.Defragment, rpc.DefragmentRequest())
            clear = rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.memberID, alarm="NOSPACE")
            await call(maintenance.Alarm, clear)
