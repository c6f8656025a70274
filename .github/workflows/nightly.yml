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
    timeout-minutes: 1380
    env:
      NIGHTLY_OUT: runs/nightly/${{ github.run_id }}
    steps:
      - uses: actions/checkout@v4
        with:
          clean: false # Keeps .venv and earlier records, so that a re-run of this job resumes.
      - run: make setup && .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[calvin]'
      - run: PATH="$PWD/.venv/bin:$PATH" .ci/install-libero
      - run: make nightly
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
      - run: .venv/bin/udvla-bench leaderboard "$NIGHTLY_OUT/runs" --out site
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
