import asyncio
from types import SimpleNamespace

import pytest

from countermark.service import dispatcher as dispatcher_module
from countermark.service.dispatcher import Dispatcher
from countermark.service.jobs import DetectFile, DetectText, KeysInUse
from countermark.service.middleware import Admission, TokenBucket, Usage
from countermark.service.settings import Settings

FILE, POST = DetectFile("document.pdf", b""), DetectText("Hi")


@pytest.fixture
def dispatcher(tmp_path):
    return Dispatcher(Settings(tmp_path, tmp_path))


def admission(role):
    return Admission(SimpleNamespace(name=role, role=role), Usage(TokenBucket(60)))


@pytest.mark.parametrize(
    ("role", "job", "queued"), [("ordinary", FILE, 1), ("ordinary", POST, 3), ("trusted", FILE, 3)]
)
def test_an_outsiders_files_queue_one_at_a_time(dispatcher, role, job, queued):
    async def run():
        caller = admission(role)
        asked = [
            asyncio.create_task(dispatcher.detect(caller, [job], receipts=False)) for _ in range(3)
        ]
        await asyncio.sleep(0)
        assert dispatcher.pool.waiting == queued and not any(task.done() for task in asked)

    asyncio.run(run())


def test_only_an_outsiders_reply_waits_for_its_tick(dispatcher, monkeypatch):
    held = []

    async def run(jobs):
        return [(KeysInUse(), {"verdict": "not_found", "characters": 7}) for _ in jobs]

    async def hide_duration(began, characters):
        held.append(characters)

    monkeypatch.setattr(dispatcher.pool, "run", run)
    monkeypatch.setattr(dispatcher_module, "hide_duration", hide_duration)
    for role in ("trusted", "ordinary"):
        asyncio.run(dispatcher.detect(admission(role), [POST, POST], receipts=False))
    assert held == [14]
