"""A model server on loopback that plays a fixed list of tool calls, and keeps their results.

It speaks as much of Anthropic's Messages API and OpenAI's Responses API as the agents need.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    def __init__(self, calls):
        """Each call is a shell line, a file to write as (path, content), or a tool of Claude Code's as {name: input}."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = calls
        self.results = []
        self.last_request = ""
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_call(self, results, has_tools):
        """Agents also ask for titles and the like, with no tools."""
        if not has_tools:
            return None
        if len(results) > len(self.results):
            self.results = [text if isinstance(text, str) else json.dumps(text) for text in results]
        return self.calls[len(results)] if len(results) < len(self.calls) else None

    def messages(self, request):
        blocks = [b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]]
        results = [block.get("content", "") for block in blocks if block["type"] == "tool_result"]
        call = self.next_call(results, any(tool["name"] == "Bash" for tool in request.get("tools", [])))
        if call is None:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        else:
            if isinstance(call, str):
                call = {"Bash": {"command": call}}
            elif isinstance(call, tuple):
                call = {"Write": {"file_path": call[0], "content": call[1]}}
            ((name, arguments),) = call.items()
            block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "end_turn" if call is None else "tool_use"}
        return [
            {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]

    def responses(self, request):
        results = [item["output"] for item in request["input"] if item.get("type", "").endswith("call_output")]
        call = self.next_call(results, bool(request.get("tools")))
        if call is None:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
        else:
            if not isinstance(call, str):
                patch = f"*** Begin Patch\n*** Add File: {call[0]}\n+{call[1]}\n*** End Patch"
                call = f"apply_patch <<'EOF'\n{patch}\nEOF"
            arguments = json.dumps({"cmd": call, "yield_time_ms": 30000})
            item = {"type": "function_call", "call_id": f"call_{len(results)}", "name": "exec_command"}
            item["arguments"] = arguments
        response = {"id": f"resp_{len(results)}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = {"messages": self.server.messages, "responses": self.server.responses}
        endpoint = self.path.split("?")[0].rsplit("/", 1)[-1]
        if endpoint not in answer:
            return self.send_error(404)
        if request.get("tools"):
            self.server.last_request = json.dumps(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in answer[endpoint](request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
