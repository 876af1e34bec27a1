"""The only network route out of a sandbox: to a model, or to a declared service.

Read `servers.py` first, then `relay.py`. `docs/sandbox.md` describes the behaviour.
"""

from heeded.sandbox.gateway.calls import GatewayCall, GatewayTokens, RateLimitWindow, read_calls
from heeded.sandbox.gateway.servers import CapturedRequest, ModelGateway, ServiceGateway, UpstreamService
from heeded.sandbox.gateway.upstream import ModelEndpoint

__all__ = [
    "CapturedRequest",
    "GatewayCall",
    "GatewayTokens",
    "ModelEndpoint",
    "ModelGateway",
    "RateLimitWindow",
    "ServiceGateway",
    "UpstreamService",
    "read_calls",
]
