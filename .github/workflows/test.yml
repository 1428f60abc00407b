name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      # The environment takes 7 GB and the models 8 GB, and a runner promises only 14 GB.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          # The last is the default. One test installs the app on the newest.
          python-version: |
            3.14
            3.11
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('omni_demo/profiles/*.yaml') }}
          restore-keys: models-
      - run: make test
      - run: make test-slow
