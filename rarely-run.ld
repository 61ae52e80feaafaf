/* Gathers the code that a plain exporter never runs. The kernel maps a program 64 KiB at a time, so cold
 * functions that lie among hot ones count as resident memory. Patterns match mangled names. */
SECTIONS {
  .text.rarely_run : {
    /* The Kubernetes client, with its TLS and its kubeconfig parser. */
    *(.text.*kube* .text.*k8s_openapi* .text.*rustls* .text.*webpki* .text.*4ring* .text.*ring..* .text.ring_core*
      .text.*regex* .text.*aho_corasick* .text.*4pest* .text.*pest..* .text.*jsonpath* .text.*jiff* .text.*serde_value*
      .text.*serde_saphyr* .text.*annotate_snippets* .text.*encoding_rs* .text.*tower_http* .text.*hyper_timeout*
      .text.*futures_util* .text.*node_api*)
    /* Parsing YAML and JSON, and being an HTTP client. */
    *(.text.*granit_parser* .text.*serde_core..de* .text.*serde_core2de* .text.*serde_json..de* .text.*serde_json2de*
      .text.*6client* .text.*..client..*)
    /* Views for people, and the sorting of long lists. */
    *(.text.*report4page* .text.*report?table* .text.*report..table* .text.*policy6config* .text.*slice4sort*)
    /* Other commands, and panics. */
    *(.text.*nvml_wrapper* .text.*libloading* .text.*clap_complete* .text.*clap_mangen* .text.*clap_builder6output*
      .text.*markers* .text.*snapshot* .text.*simulation* .text.*gimli* .text.*addr2line* .text.*rustc_demangle*
      .text.*backtrace_rs* .text.*miniz_oxide*)
  }
} INSERT AFTER .text;
