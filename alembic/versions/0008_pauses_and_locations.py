"""Pauses, where live jobs were last known to be, and settings that a process cannot use."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "tracker_pauses",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("reason", sa.String()),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "tracker_locations",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("place", sa.String(), nullable=False),
        sa.Column("queries", sa.String(), nullable=False),
    )
    op.create_table(
        "tracker_settings_problems",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("problem", sa.String(), nullable=False),
    )
