"""What the server takes on, and how it refuses the rest."""

from dataclasses import dataclass, fields

from fastapi.responses import JSONResponse

from envhub.errors import check_count, check_range


@dataclass(frozen=True)
class Limits:
    """Sessions are open environments, and chats are episodes of the chat endpoint."""

    max_sessions: int = 256
    max_chats: int = 256
    max_chat_turns: int = 1_000
    max_reply_tokens: int = 4_096
    max_episodes: int = 1_024
    max_requests: int = 512
    max_body_bytes: int = 8 << 20
    idle_seconds: float = 600.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            check_count(name, getattr(self, name))
        check_range("idle_seconds", self.idle_seconds, 1e-3)


class Refusal(Exception):
    """An error in the shape that OpenAI's clients read."""

    def __init__(self, status: int, message: str, code: str = "invalid_request") -> None:
        super().__init__(message.encode(errors="backslashreplace").decode()[:1000])
        self.status = status
        self.code = code

    @property
    def body(self) -> dict[str, dict[str, str]]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "code": self.code}}

    def response(self) -> JSONResponse:
        retry = {"x-should-retry": "false"} if self.status == 409 else None  # or OpenAI's would
        return JSONResponse(self.body, self.status, retry)
