def pytest_generate_tests(metafunc):
    """Run each test of a `site` on both engines, unless it is marked `sqlite` or picks its own."""
    chooses = {"database_setting", "postgres_url"} & set(metafunc.fixturenames)
    pinned = metafunc.definition.get_closest_marker("sqlite")
    if "site" in metafunc.fixturenames and not (chooses or pinned):
        metafunc.parametrize("engine", ["sqlite", "postgres"])
