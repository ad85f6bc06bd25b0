"""A shop for the desk to work on. A real one would call its order system and its payment provider."""

import sqlite3

from runtime import ToolError

TABLES = """
create table if not exists orders (id integer primary key, cents);
create table if not exists refunds (key primary key, order_id, cents);
insert or ignore into orders values (12, 4000), (13, 25000);
"""


class SqliteShop:
    def __init__(self, path: str = "shop.db") -> None:
        self.db = sqlite3.connect(path, isolation_level=None, timeout=60)
        self.db.executescript(TABLES)

    async def price(self, order: int) -> int:
        if not (found := self.db.execute("select cents from orders where id = ?", (order,)).fetchone()):
            raise ToolError(f"There is no order {order}.")
        return found[0]

    async def pay(self, order: int, cents: int, key: str) -> None:
        """Pays once for each key, as payment providers do."""
        self.db.execute("insert or ignore into refunds values (?, ?, ?)", (key, order, cents))
