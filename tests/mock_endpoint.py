"""An OpenAI-compatible server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def choices(*messages, ending="stop", **fields):
    """A 200 with one choice for each message."""
    return 200, {"choices": [{"message": it, "finish_reason": ending} for it in messages], **fields}


def failure(status, message="", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, {"error": {"message": message}}, headers


@contextmanager
def mock_endpoint():
    """`answer` maps a prompt to a reply's content.

    `intercept` gets each request first, and may return a status, a body and headers. `requests`
    holds them all, and `seen` the prompts of those that `answer` served.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chat = "/chat/" in self.path
            prompt = body["messages"][0]["content"] if chat else body["prompt"]
            request = SimpleNamespace(
                path=self.path, headers=self.headers, body=body, prompt=prompt, n=body.get("n", 1)
            )
            with lock:
                made.requests.append(request)
                if not (response := made.intercept(request)):
                    made.seen.append(prompt)
                    reply = made.answer(prompt)
                    choice = {"message": {"content": reply}} if chat else {"text": reply}
                    response = 200, {"choices": [choice] * request.n}
            status, body, headers = (*response, {})[:3]
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    lock = threading.Lock()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests, made.seen = [], []
        made.answer, made.intercept = str.upper, lambda request: None
        made.url = f"http://127.0.0.1:{made.server_port}/v1"
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        try:
            yield made
        finally:
            made.shutdown()
