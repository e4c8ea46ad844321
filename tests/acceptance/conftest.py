def pytest_generate_tests(metafunc):
    """On both engines, unless a test is about one or chooses for itself."""
    chooses = {"database_setting", "postgres_url"} & set(metafunc.fixturenames)
    pinned = metafunc.definition.get_closest_marker("sqlite")
    if "site" in metafunc.fixturenames and not (chooses or pinned):
        metafunc.parametrize("engine", ["sqlite", "postgres"])
