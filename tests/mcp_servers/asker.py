"""A server, built on the SDK, whose tool asks the user to fill in a form."""

from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

server = MCPServer("asker")


class Booking(BaseModel):
    seats: int = Field(ge=1, le=8, description="How many are coming")
    place: Literal["inside", "outside"] = "inside"
    sure: bool


@server.tool()
async def book(context: Context) -> str:
    answer = await context.elicit("Which table?", Booking)
    return f"Booked {answer.data.model_dump_json()}" if answer.action == "accept" else f"Got {answer.action}"


server.run()
