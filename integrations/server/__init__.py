"""The HTTP server behind `envhub serve`, and training any agent through its chat endpoint."""

from envhub.extras import require_extra

require_extra("serve", "The server")

from envhub.integrations.server.limits import Limits  # noqa: E402
from envhub.integrations.server.serving import ServeSettings, serve  # noqa: E402
from envhub.integrations.server.workflow import EndpointWorkflow  # noqa: E402

__all__ = ["EndpointWorkflow", "Limits", "ServeSettings", "serve"]
