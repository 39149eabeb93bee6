"""Takes jobs to the workers, and tells each caller only what its role may know."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import HTTPException

from countermark.schemes import scheme_class
from countermark.schemes.format.shifts import PageScheme
from countermark.service.gate import Admitted
from countermark.service.jobs import Examine, ExamineFile, Failure, Job, KeysInUse, MarkText
from countermark.service.limits import hide_duration
from countermark.service.metrics import Metrics
from countermark.service.pool import Pool, any_long
from countermark.service.receipts import Mark, Signer, Statement
from countermark.service.settings import Settings

Row = dict[str, Any]

# What an ordinary caller is told.
_OPEN = ("verdict", "layout_only")


def _content(job: Examine | ExamineFile) -> bytes:
    return job.text.encode(errors="surrogatepass") if isinstance(job, Examine) else job.data


class Desk:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.signer = Signer.stored_in(settings.state)
        self.pool = Pool(settings)
        self.metrics = Metrics(self.pool)
        self.version = version("countermark")

    async def examine(
        self, admitted: Admitted, jobs: Sequence[Examine | ExamineFile], *, receipts: bool
    ) -> list[Row]:
        caller, began = admitted.caller, time.monotonic()
        trusted = caller.role == "trusted"
        outcomes = await self._run(admitted, jobs)
        answers = []
        for job, (keys, row) in zip(jobs, outcomes, strict=True):
            self.metrics.verdicts.labels(caller.name, row["verdict"]).inc()
            answers.append(answer := row if trusted else {it: row[it] for it in _OPEN if it in row})
            if receipts:
                # Made from the answer, so it can tell no more than that does.
                answer["receipt"] = self._receipt(_content(job), keys, answer)
        if not trusted:
            await hide_duration(began, sum(row["characters"] for _, row in outcomes))
        return answers

    async def mark(self, admitted: Admitted, job: MarkText) -> Row:
        [(_, row)] = await self._run(admitted, [job])
        self.metrics.marks.labels(admitted.caller.name).inc()
        return row

    async def _run(self, admitted: Admitted, jobs: Sequence[Job]) -> list[tuple[KeysInUse, Row]]:
        limit = self.settings.max_characters
        if sum(len(job.text) for job in jobs if not isinstance(job, ExamineFile)) > limit:
            raise HTTPException(413, f"the request is over the limit of {limit:,} characters")
        if len(jobs) > 1:
            admitted.allowance.take(len(jobs), paid=1)
        # Or one outsider's slow files could fill the queue for an hour.
        takes_turns = admitted.caller.role != "trusted" and any_long(jobs)
        async with admitted.allowance.turn if takes_turns else nullcontext():
            done = await self.pool.run(jobs)
        outcomes = []
        for keys, result in done:
            if isinstance(result, Failure):
                wait = {"Retry-After": "1"} if result.status == 503 else None
                raise HTTPException(result.status, result.reason, wait)
            outcomes.append((keys, result))
        return outcomes

    def _receipt(self, content: bytes, keys: KeysInUse, answer: Row) -> Row:
        named = answer.get("key") is not None
        searched = keys.schemes
        if answer.get("layout_only"):
            searched = tuple(it for it in searched if issubclass(scheme_class(it), PageScheme))
        statement = Statement(
            content_sha256=hashlib.sha256(content).hexdigest(),
            verdict=answer["verdict"],
            mark=Mark(**{name: answer[name] for name in Mark.model_fields}) if named else None,
            technique=list(searched),
            alpha=repr(self.settings.alpha),
            detector=self.signer.alias(keys.identity),
            software=f"countermark {self.version}",
            time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        )
        return self.signer.sign(statement)
