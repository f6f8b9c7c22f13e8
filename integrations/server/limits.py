"""How much work the server accepts."""

from dataclasses import dataclass

from envhub.validation import PositiveFloat, PositiveInt, validated


@dataclass(frozen=True)
@validated
class Limits:
    """The server's limits. A session is an open environment, and a chat is an open episode."""

    max_sessions: PositiveInt = 256
    max_chats: PositiveInt = 256
    max_chat_turns: PositiveInt = 1_000
    max_reply_tokens: PositiveInt = 4_096
    max_episodes: PositiveInt = 1_024
    max_requests: PositiveInt = 512
    max_body_bytes: PositiveInt = 8 << 20
    idle_seconds: PositiveFloat = 600.0
