"""The jobs that commands wait for."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "tracker_waits",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("ranges", sa.String(), nullable=False),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("namespace", sa.String(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("birth", sa.String(), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
    )
