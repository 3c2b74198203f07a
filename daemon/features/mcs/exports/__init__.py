"""Which exports of a name count, and what they merge into."""
