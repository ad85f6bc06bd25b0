"""A typed function is a tool. To use it from the terminal: -c 'tools.custom=["weather:forecast"]'"""

import runtime

FORECASTS = {"Oslo": ["snow", "snow", "sun"], "Lima": ["mist", "sun", "sun"]}


@runtime.tool("read")
def forecast(city: str, days: int = 1) -> list[str]:
    """The weather in a city, day by day."""
    if city not in FORECASTS:
        raise runtime.ToolError(f"There is no forecast for {city}. There is one for: {', '.join(FORECASTS)}.")
    return FORECASTS[city][:days]
