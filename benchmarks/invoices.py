"""2,000 invoices that share a 200-token template, under each of 20 fixed keys."""

from random import Random

from corpus import sources
from scipy import stats
from shared_runs import KEYS, SMALL

from countermark import Detector, Profile
from countermark.detection.document import Document
from countermark.evaluation.calibration import calibrate

# Model-written, as are the fields' lists.
TEMPLATE = """INVOICE {number}
Date of issue: {day} March. Customer account: {account}.

Thank you for your order. The goods listed below left our warehouse on the date shown and travel at
the buyer's risk. Please quote the invoice number in all correspondence.

{items}

Total due: {total}

Payment is due within thirty days by bank transfer. Late payments bear interest at the statutory
rate, and we may suspend further deliveries until the account is settled. Title to the goods stays
with the seller until they are paid for in full. Report any shortage or damage in writing within
five working days of receipt, and keep the packaging for inspection. Returns need our prior consent
and may carry a restocking fee. Prices exclude local taxes and duties unless stated otherwise. Our
standard conditions of sale apply to the exclusion of all others, and a copy is available on
request. This document was produced electronically and is valid without a signature."""
WORDS = sorted({word for word in sources()["dictionary"][:2_000_000].split() if word.isalpha()})


def invoices(seed):
    rng = Random(seed)
    for _ in range(2000):
        items = (f"{rng.randrange(99)} x {' '.join(rng.sample(WORDS, 2))}" for _ in range(3))
        numbers = {field: rng.randrange(10**5) for field in ("number", "account", "total")}
        yield TEMPLATE.format(day=rng.randrange(1, 32), items="\n".join(items), **numbers)


print("template tokens:", len(KEYS["gumbel"].tokenizer.encode(TEMPLATE)))
corpus, fresh = list(invoices(0)), list(map(Document, invoices(1)))
flagged = {"before": [], "after": []}
for index in range(20):
    key = Profile.create("invoices", model=SMALL, secret=bytes([index]) * 32)
    for stage, profile in (("before", key), ("after", calibrate(key, corpus).profile)):
        flagged[stage].append([one.log10_p for one in map(Detector(profile).examine, fresh)])
for alpha in (0.1, 1e-2, 1e-3, 3.17e-5):
    # Sampling error for the worst of twenty keys.
    allowed = stats.binom.ppf(1 - 0.05 / 20, len(fresh), alpha)
    for stage, by_key in flagged.items():
        counts = sorted(sum(10**value < alpha for value in row) for row in by_key)
        print(f"at {alpha:g}, {stage}: {counts} of {len(fresh)} new ones, {allowed:.0f} allowed")
