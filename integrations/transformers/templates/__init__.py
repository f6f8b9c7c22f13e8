"""Chat templates: what each one takes, how it spells a reply, and reading that back."""
