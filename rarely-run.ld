/* Gathers the code that a plain exporter never runs. The kernel maps a program 64 KiB at a time, so cold
 * functions that lie among hot ones count as resident memory. Patterns match mangled names. */
SECTIONS {
  .text.rarely_run : {
    /* Each sorted type brings a dozen routines, of which a short list runs one or two. */
    *(.text.*slice4sort*)
    /* Equal destructors are merged under any one of their names, so some that look cold are not. */
    *(.text.*drop_in_place*)
    /* The Kubernetes client, with its TLS and its kubeconfig parser. */
    *(.text.*kube* .text.*k8s_openapi* .text.*rustls* .text.*webpki* .text._ZN4ring* .text.ring_core* .text.*regex*
      .text.*aho_corasick* .text._ZN4pest* .text.*pest..* .text.*jsonpath* .text.*jiff* .text.*serde_value*
      .text.*serde_saphyr* .text._ZN17annotate_snippets* .text.*encoding_rs* .text.*tower_http* .text.*hyper_timeout*
      .text.*futures_util..stream*)
    /* Parsing YAML and JSON, and being an HTTP client. */
    *(.text.*granit_parser* .text.*policy6config5parse* .text.*serde_core..de* .text.*serde_core2de*
      .text.*serde_json..de* .text.*serde_json2de* .text.*6client* .text.*..client..*)
    /* Other commands, and views for people. */
    *(.text.*nvml_wrapper* .text.*libloading* .text.*clap_complete* .text.*clap_mangen* .text.*clap_builder6output*
      .text.*markers* .text.*snapshot* .text.*simulation* .text.*report4page* .text.*report..table*)
  }
} INSERT AFTER .text;
