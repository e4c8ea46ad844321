"""More of what runs were given: their partition, their share of the nodes, and a task's own id."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("tracker_attempts", sa.Column("partition", sa.String()))
    op.add_column("tracker_attempts", sa.Column("sharing", sa.String(32)))
    op.add_column("tracker_attempts", sa.Column("own_id", sa.String()))
