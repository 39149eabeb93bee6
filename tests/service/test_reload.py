"""A running service whose list of issued payloads outlives the key that carried them."""

import asyncio
from dataclasses import replace

import pytest
import toy

from countermark import CountermarkError
from countermark.service.jobs import DetectText
from countermark.service.pool import WorkerPool
from countermark.service.settings import Settings
from countermark.service.worker import Worker


@pytest.fixture
def settings(keyring, toy_folder):
    keyring.create("leaked", model=toy_folder, scheme="gumbel", payload_bits=16)
    keyring.create("kept", model=toy_folder, scheme="gumbel", payload_bits=8)
    return Settings(keyring.folder, keyring.folder / "service", issued=("beef", "2a"))


def test_removing_a_key_stops_that_key_alone(keyring, settings):
    jobs = [DetectText(toy.text(keyring[it]), trusted=True) for it in ("leaked", "kept")]
    worker = Worker(settings)
    assert [it["key"] for it in worker.work(jobs)] == ["leaked", "kept"]
    (keyring.folder / "leaked.json").unlink()
    assert [it["key"] for it in worker.work(jobs)] == [None, "kept"]
    assert not worker.keys.problem
    with pytest.raises(CountermarkError, match="which no key carries"):
        Worker(settings)


def test_payloads_that_a_scheme_carries_by_itself_stay_issued(keyring, toy_folder, settings):
    key = keyring.create("words", model=toy_folder, scheme="words")
    jobs = [DetectText(toy.text(key, payload="0badcafe"), trusted=True)]
    worker = Worker(replace(settings, issued=("beef", "0badcafe")))
    (keyring.folder / "leaked.json").unlink()
    assert worker.work(jobs) == Worker(replace(settings, issued=("0badcafe",))).work(jobs)


def test_a_worker_can_still_be_replaced(keyring, settings):
    async def keys_of_a_new_worker():
        async with (pool := WorkerPool(settings)).started():
            (keyring.folder / "leaked.json").unlink()
            async with pool._worker():
                return pool.keys.count

    assert asyncio.run(keys_of_a_new_worker()) == 1
