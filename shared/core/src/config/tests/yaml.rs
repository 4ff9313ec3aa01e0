//! Configs as people type, paste and generate them.

use super::{assert_refused, load, parse, with_token};

const PLAIN: &str = "clusters:\n  - name: a\n";

#[test]
fn a_choice_may_be_in_any_letter_case() {
    let config = |stopped: &str, karpenter: &str, format: &str| {
        let token = with_token(&format!("{{to: [{{kubernetes: {{format: {format}}}}}]}}"));
        parse(&format!(
            "{token}\nnodes: {{stopped: {stopped}}}\ndrain: {{karpenter: {karpenter}}}"
        ))
    };
    assert_eq!(
        config("DELETE", "Drain", "ClusterAPI"),
        config("delete", "drain", "clusterApi")
    );
    assert_refused(&format!("{PLAIN}nodes: {{stopped: FENSE}}"), "`FENSE`");
}

#[test]
fn empty_documents_are_skipped_but_a_second_one_is_refused() {
    for (before, after) in [
        ("", "---"),
        ("---\r\n", "---\r\n\r\n"),
        (
            "\u{feff}---\n# Source: chart\n---\n",
            "--- # end\n# of file\n...\n",
        ),
        ("%YAML 1.2\n---\n", "...\n---\n"),
    ] {
        assert_eq!(parse(&format!("{before}{PLAIN}{after}")), parse(PLAIN));
    }
    assert_refused(&format!("{PLAIN}---\nnodes: {{}}"), "a second document");
}

#[test]
fn any_number_of_lines_may_be_commented_out() {
    let comments = "  # - name: old\n".repeat(200);
    for text in [
        format!("clusters:\n{comments}  - name: a\n{comments}"),
        format!("clusters:\n  -\n{comments}    name: a\n"),
    ] {
        assert_eq!(parse(&text), parse(PLAIN));
    }
}

#[test]
fn a_fleet_may_share_one_anchor() {
    for shared in ["region: *region", "<<: *first"] {
        let more = (0..150).map(|n| format!("  - {{name: c{n}, {shared}}}\n"));
        let more: String = more.collect();
        let first = "clusters:\n  - &first {name: a, region: &region eu-west-1}";
        let clusters = parse(&format!("{first}\n{more}")).clusters;
        assert_eq!(clusters.len(), 151);
        assert!(clusters.iter().all(|it| it.region.as_str() == "eu-west-1"));
    }
}

#[test]
fn text_that_looks_like_an_impossible_number_stays_text() {
    for text in ["12e45678", ".inf", ".NaN", "123456789012345678901234567890"] {
        let config = parse(&format!("clusters: [{{tags: {{{text}: {text}}}}}]"));
        assert_eq!(config.discoveries[0].selectors[0].tags[text], text);
    }
}

#[test]
fn text_that_yaml_takes_for_syntax_gets_a_hint_to_quote_it() {
    for name in ["{cluster}-auth", "{cluster}", "*-auth", "@auth", "a: b"] {
        let text = format!("{PLAIN}tokens:\n- to:\n  - kubernetes:\n      name: {name}\n");
        assert_refused(&text, "quotes around text");
    }
    let inline = with_token("{to: [{secretsManager: {name: a/{cluster}/b}}]}");
    assert_refused(&inline, "quotes around text");
}

#[test]
fn a_cloudformation_function_is_not_taken_for_its_argument() {
    assert_refused("clusters:\n- name: !Ref x", "!Ref at line 2 is a YAML tag");
    assert_refused("clusters: !If [a, b, c]", "!If at line 1 is a YAML tag");
    assert_eq!(parse("clusters: [{name: !!str a}]"), parse(PLAIN));
}

#[test]
fn curly_quotes_are_named_except_in_an_annotation() {
    for entry in [
        "tags: {env: “prod”}",
        "tags: {‘env’: prod}",
        "name: a, group: „live“",
        "“name”: a",
    ] {
        assert_refused(&format!("clusters: [{{{entry}}}]"), "curly quotes");
    }
    parse(&with_token(
        "{to: [{kubernetes: {annotations: {note: “ours”}}}]}",
    ));
}

#[test]
fn a_no_break_space_that_breaks_the_document_is_named() {
    for text in [PLAIN.replace(": ", ":\u{a0}"), PLAIN.replace(' ', "\u{a0}")] {
        assert_refused(&text, "line 2 has a no-break space");
    }
}

#[test]
fn a_config_full_of_faults_gets_a_short_report_with_every_sections_first() {
    let (long, entries) = ("é".repeat(500), "*bad, ".repeat(700));
    let text = format!(
        "clusters: [&bad {{name: {long}}}, {entries}]\nnodes: {{volumeWait: {long}}}\n\
         drain: {{deadline: {long}}}\ntokens: [{{role: {long}}}]"
    );
    let message = load("", Some(&text)).unwrap_err().message;
    assert!(message.len() < 7000, "{}", message.len());
    for part in [
        "nodes.volumeWait: ",
        "drain.deadline: ",
        "like 90s, 10m or 24h",
    ] {
        assert!(message.contains(part), "{part}: {message}");
    }
    assert!(
        message.ends_with("more; fix these to see them"),
        "{message}"
    );
}
