"""The rows that other tools write, as chats in one form: OpenAI's messages, and their tools."""
