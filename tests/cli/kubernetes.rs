//! What a Node declares. The watch and the condition are tested on a real API server.

use serde_json::{Value, json};

use crate::support::*;

const FLAGS: &str = "--kubernetes --node-name gpu-07";
const LABEL: &str = "nvidia.com/gpu.workload.config";

fn cluster(fixture: &Fixture) -> MockServer {
    let server = MockServer::start();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server.url}}],
    });
    std::fs::write(fixture.beside("kubeconfig"), kubeconfig.to_string()).unwrap();
    server
}

fn node(server: &MockServer, metadata: Value) {
    server.answer("200 OK", &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string());
}

#[test]
fn the_label_comes_after_the_flag_and_before_the_file() {
    let fixture = Fixture::new(|host| (ready_t4(host), host.write(WORKLOAD_FILE, "vm-passthrough")));
    let server = cluster(&fixture);
    node(&server, json!({"labels": {LABEL: "container", "nvidia.com/gpu.deploy.driver": "paused-for-driver-upgrade"}}));
    fixture.check(FLAGS).gpu("role", "container").has("/workload_source", "label").has("/maintenance", true);
    fixture.check(&format!("{FLAGS} {VGPU}")).gpu("role", "vm-vgpu");
    assert!(server.requests().iter().all(|line| line.starts_with("GET /api/v1/nodes/gpu-07")));
}

#[test]
fn until_the_label_is_read_the_role_is_neither_inferred_nor_defaulted() {
    let fixture = Fixture::new(ready_t4);
    let server = cluster(&fixture);
    server.answer(
        "403 Forbidden",
        r#"{"kind": "Status", "status": "Failure", "message": "may not get nodes", "code": 403}"#,
    );
    fixture
        .check(&format!("{FLAGS} --default-workload container"))
        .unknown("workload_undeclared", None)
        .says("may not get nodes");
}

#[test]
fn an_invalid_label_is_passed_over_as_gpu_operator_does() {
    let fixture = Fixture::new(ready_t4);
    node(&cluster(&fixture), json!({"labels": {LABEL: "vgpu"}}));
    fixture
        .check(&format!("{FLAGS} --default-workload container"))
        .gpu("role", "container")
        .advises("workload_label_invalid");
}

#[test]
fn annotations_take_one_dead_card_out_of_the_verdict() {
    let fixture = Fixture::new(|host| (ready_t4(host), host.gpu(B, T4, None)));
    let annotations = json!({"gpu-readiness/expect-gpus": "2", "gpu-readiness/ignore-gpus": "81:00.0, c1:00.0"});
    node(&cluster(&fixture), json!({"annotations": annotations}));
    fixture.check(&format!("{FLAGS} --expect-gpus 3")).ready().has("/gpus/1/role", "ignore");
}

#[test]
fn a_junk_annotation_is_unknown_and_named() {
    let fixture = Fixture::new(ready_t4);
    node(&cluster(&fixture), json!({"annotations": {"gpu-readiness/expect-gpus": "eight"}}));
    fixture.check(FLAGS).unknown("annotation_invalid", None).says("gpu-readiness/expect-gpus");
}
