# Values for prometheus-adapter's Helm chart. Every worker reports the same backlog, so the query takes the maximum.
rules:
  external:
    - seriesQuery: dumpline_waiting_jobs
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
      resources:
        overrides:
          namespace:
            resource: namespace
