site_name: Tocsin
strict: true
use_directory_urls: false
hooks: [scripts/docs_links.py]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: public
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Start: [index.md, tutorial.md, concepts.md, comparison.md]
  - Scheduling: [recipes.md, schedules.md, jobs.md, actions.md, agents.md]
  - Writing tasks: [tasks.md, handlers.md, queues.md, chaining.md, steps.md, logs.md, processes.md, testing.md]
  - Web frameworks: [fastapi.md, django.md]
  - Production: [deploying.md, databases.md, fleets.md, alerts.md, web.md, incidents.md, troubleshooting.md]
  - Moving to Tocsin: [from-cron.md, from-apscheduler.md, from-celery-beat.md, upgrading.md]
  - Reference: [reference.md, cli.md, configuration.md, events.md, guarantees.md, performance.md, architecture.md]
