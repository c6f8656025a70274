# Needs a self-hosted runner with a GPU, set up as docs/clusters.md says.
name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  evaluate:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 480 # The budget of 6 hours, the tests and the set-up.
    env:
      PYTHON: python3.13 # The newest that LIBERO runs on.
      NIGHTLY_OUT: runs/nightly/${{ github.run_id }}
    steps:
      - uses: actions/checkout@v4
        with:
          clean: false # Keeps .venv and earlier records, so that a re-run of this job resumes.
      - run: make setup && .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[calvin]'
      - run: PATH="$PWD/.venv/bin:$PATH" .ci/install-libero
      - name: Run the tests that need CALVIN or a GPU
        env:
          ALLOWED_SKIPS: UDVLA_GOLDEN_DIR|CALVIN_ENV_PINNED_ROOT|no FP8
        run: make test TESTS='tests/calvin tests/udvla/test_compiled_path.py'
      # Until the first baseline is whole, set the repository's variable RECORD_BASELINE to true.
      - if: vars.RECORD_BASELINE == 'true'
        run: make baseline NIGHTLY_OUT=
      - if: vars.RECORD_BASELINE != 'true'
        run: make nightly
      - name: Summarise
        if: ${{ !cancelled() && hashFiles(format('{0}/gate.md', env.NIGHTLY_OUT)) != '' }}
        run: cat "$NIGHTLY_OUT/gate.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the records
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          path: ${{ env.NIGHTLY_OUT }}
          retention-days: 90
      - run: .venv/bin/udvla-bench leaderboard results --study studies/calvin-ablations.toml --study studies/nano.toml --study studies/nano-decoding.toml --study studies/robustness.toml --out site
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    needs: evaluate
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
