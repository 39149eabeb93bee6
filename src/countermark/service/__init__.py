"""The HTTP detection service, and its signed receipts.

A request passes from `server` through `middleware` (token, role and limits) and `routes` to the
`dispatcher`, which queues its `jobs` in the `pool`. A `worker` process, which alone holds the
watermark keys, does them, with the `forgery` check for ordinary callers. The dispatcher then
filters the answer by role and signs it (`receipts`).
"""
