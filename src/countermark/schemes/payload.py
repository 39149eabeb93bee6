"""The message a mark can carry."""

import re
from dataclasses import dataclass

from countermark.errors import CountermarkError

PAYLOAD_BITS = range(8, 65, 4)
# A recipient's number is a payload of this length.
RECIPIENT_BITS = 32

# A payload is named only when the probability that it is the wrong one is bounded by this.
MAX_PAYLOAD_ERROR = 1e-3


@dataclass(frozen=True)
class Payload:
    """The 8 to 64 bits that a mark carries. The length is part of it: `00ff` is not `ff`."""

    value: int
    bits: int

    @classmethod
    def parse(cls, digits: str) -> "Payload":
        digits = digits.strip().lower().removeprefix("0x")
        if not re.fullmatch("[0-9a-f]{2,16}", digits):
            raise CountermarkError("a payload is 2 to 16 hex digits (8 to 64 bits), such as c0ffee")
        return cls(int(digits, 16), 4 * len(digits))

    @property
    def hex(self) -> str:
        return f"{self.value:0{self.bits // 4}x}"
