# Gitea with SQLite, behind `insitu gate gitea`. See docs/reference/block.md.
components:
  gitea:
    address: "{{ env.GITEA }}"
    folder: "{{ env.GITEA_WORK_DIR }}"
    block:
      sole_writer: true
      snapshot:
        - sh
        - -ec
        - |
          sqlite3 -cmd '.timeout 1000' data/gitea.db '.backup saved.db'
          rm -rf saved-repositories
          cp -a data/gitea-repositories saved-repositories
      restore:
        - sh
        - -ec
        - |
          sqlite3 -cmd '.timeout 1000' data/gitea.db '.restore saved.db'
          rm -rf data/gitea-repositories
          cp -a saved-repositories data/gitea-repositories
      state: { files: [data/gitea.db, data/gitea-repositories] }
      # Gitea writes its activity feed from a queue that it polls every 2 s when idle.
      settle: 3s
      max_hold: 20s

tests:
  a-file-is-committed:
    covers: gitea
    steps:
      - http:
          method: POST
          path: /api/v1/repos/team/work/contents/probe.txt
          headers: { authorization: "token {{ secret.GITEA_TOKEN }}" }
          json: { content: cHJvYmU=, message: probe }
        expect: { status: 201, json: { $.content.name: probe.txt } }
