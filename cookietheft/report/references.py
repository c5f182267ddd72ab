"""The references that the report cites, and the accuracies published by Guo et al. and Liu et al."""

from typing import NamedTuple

_GUO_SOURCE = "Guo et al. (2020), on their hospital's Mandarin corpus"
_GUO_ACCURACIES = {
    "cnn": 70.3, "bert_finetuned": 68.5, "bert_frozen": 74.3, "contrastive": 78.2, "contrastive_paper": 78.2,
    "mbert_finetuned": 70.9, "mbert_frozen": 75.2, "translation_train": 78.7, "translation_test": 80.2,
    "bilingual": 81.6, "bilingual_paper": 81.6, "contrastive_monologue": 76.4, "contrastive_cls": 77.5,
    "contrastive_logistic": 77.0, "contrastive_svm": 76.5, "bilingual_no_cr_bi": 80.8, "bilingual_no_cr": 73.3,
    "bilingual_no_ae": 79.8, "bilingual_separate": 80.3,
}  # fmt: skip
PUBLISHED_ACCURACIES = {name: (f"{accuracy}%", _GUO_SOURCE) for name, accuracy in _GUO_ACCURACIES.items()} | {
    "bert_logistic": ("86.2%", "Liu et al. (2022), on Pitt"),
    "gpnet": ("2.1, 4.3 and 2.1 points over transformer", "Liu et al. (2022), on Pitt, ADReSS and iFLYTEK"),
}


class Citation(NamedTuple):
    """A reference. `str` returns its in-text citation."""

    authors: str
    year: int
    bibliography_entry: str

    def __str__(self) -> str:
        return f"({self.authors}, {self.year})"


AUSTIN = Citation(
    "Austin",
    2009,
    "Austin PC. Balance diagnostics for comparing the distribution of baseline covariates between treatment groups "
    "in propensity-score matched samples. Statistics in Medicine 2009;28:3083–3107.",
)
BENJAMINI = Citation(
    "Benjamini and Hochberg",
    1995,
    "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful approach to multiple "
    "testing. Journal of the Royal Statistical Society B 1995;57:289–300.",
)
DEVLIN = Citation(
    "Devlin et al.",
    2019,
    "Devlin J, Chang M-W, Lee K, Toutanova K. BERT: pre-training of deep bidirectional transformers for language "
    "understanding. Proceedings of NAACL-HLT 2019, 4171–4186.",
)
RADFORD = Citation(
    "Radford et al.",
    2023,
    "Radford A, et al. Robust speech recognition via large-scale weak supervision. Proceedings of ICML 2023.",
)
EFRON = Citation(
    "Efron and Tibshirani", 1993, "Efron B, Tibshirani RJ. An Introduction to the Bootstrap. Chapman & Hall, 1993."
)
GUO = Citation(
    "Guo et al.",
    2020,
    "Guo Z, et al. Text classification by contrastive learning and cross-lingual data augmentation for Alzheimer's "
    "disease detection. Proceedings of COLING 2020.",
)
LIU = Citation(
    "Liu et al.",
    2022,
    "Liu N, Yuan Z, Tang Q. Improving Alzheimer's disease detection for speech based on feature purification network. "
    "Frontiers in Public Health 2022;9:835960.",
)
MANCL = Citation(
    "Mancl and DeRouen",
    2001,
    "Mancl LA, DeRouen TA. A covariance estimator for GEE with improved small-sample properties. "
    "Biometrics 2001;57:126–134.",
)
OJALA = Citation(
    "Ojala and Garriga",
    2010,
    "Ojala M, Garriga GC. Permutation tests for studying classifier performance. "
    "Journal of Machine Learning Research 2010;11:1833–1863.",
)
VAN_CALSTER = Citation(
    "Van Calster et al.",
    2019,
    "Van Calster B, et al. Calibration: the Achilles heel of predictive analytics. BMC Medicine 2019;17:230.",
)
VICKERS = Citation(
    "Vickers and Elkin",
    2006,
    "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction models. "
    "Medical Decision Making 2006;26:565–574.",
)
AGRESTI_COULL = Citation(
    "Agresti and Coull",
    1998,
    "Agresti A, Coull BA. Approximate is better than “exact” for interval estimation of binomial proportions. "
    "The American Statistician 1998;52:119–126.",
)
AGRESTI_MIN = Citation(
    "Agresti and Min",
    2005,
    "Agresti A, Min Y. Simple improved confidence intervals for comparing matched proportions. "
    "Statistics in Medicine 2005;24:729–740.",
)
BENGIO = Citation(
    "Bengio and Grandvalet",
    2004,
    "Bengio Y, Grandvalet Y. No unbiased estimator of the variance of K-fold cross-validation. "
    "Journal of Machine Learning Research 2004;5:1089–1105.",
)
BICKEL = Citation(
    "Bickel et al.",
    1997,
    "Bickel PJ, Götze F, van Zwet WR. Resampling fewer than n observations: gains, losses, and remedies for losses. "
    "Statistica Sinica 1997;7:1–31.",
)
COLLINS = Citation(
    "Collins et al.",
    2024,
    "Collins GS, et al. TRIPOD+AI statement: updated guidance for reporting clinical prediction models that use "
    "regression or machine learning methods. BMJ 2024;385:e078378.",
)
JANES = Citation(
    "Janes and Pepe",
    2009,
    "Janes H, Pepe MS. Adjusting for covariate effects on classification accuracy using the covariate-adjusted "
    "receiver operating characteristic curve. Biometrika 2009;96:371–382.",
)
ZUBIZARRETA = Citation(
    "Zubizarreta et al.",
    2014,
    "Zubizarreta JR, Paredes RD, Rosenbaum PR. Matching for balance, pairing for heterogeneity in an observational "
    "study of the effectiveness of for-profit and not-for-profit high schools in Chile. "
    "Annals of Applied Statistics 2014;8:204–231.",
)
WANKERL = Citation(
    "Wankerl et al.",
    2017,
    "Wankerl S, Nöth E, Evert S. An n-gram based approach to the automatic diagnosis of Alzheimer's disease from "
    "spoken language. Proceedings of Interspeech 2017, 3162–3166.",
)
WANG = Citation(
    "Wang et al.",
    2023,
    "Wang Y, et al. Exploiting prompt learning with pre-trained language models for Alzheimer's disease detection. "
    "Proceedings of ICASSP 2023.",
)
VARMA = Citation(
    "Varma and Simon",
    2006,
    "Varma S, Simon R. Bias in error estimation when using cross-validation for model selection. "
    "BMC Bioinformatics 2006;7:91.",
)
LAIRD = Citation(
    "Laird and Ware",
    1982,
    "Laird NM, Ware JH. Random-effects models for longitudinal data. Biometrics 1982;38:963–974.",
)
VERBEKE = Citation(
    "Verbeke et al.",
    2001,
    "Verbeke G, Spiessens B, Lesaffre E. Conditional linear mixed models. The American Statistician 2001;55:25–34.",
)
WU = Citation(
    "Wu and Bailey",
    1989,
    "Wu MC, Bailey KR. Estimation and comparison of changes in the presence of informative right censoring: "
    "conditional linear model. Biometrics 1989;45:939–955.",
)
VIVOT = Citation(
    "Vivot et al.",
    2016,
    "Vivot A, et al. Jump, hop, or skip: modeling practice effects in studies of determinants of cognitive change "
    "in older adults. American Journal of Epidemiology 2016;183:302–314.",
)
CARTER = Citation(
    "Carter et al.",
    2017,
    "Carter AV, Schnepel KT, Steigerwald DG. Asymptotic behavior of a t-test robust to cluster heterogeneity. "
    "Review of Economics and Statistics 2017;99:698–709.",
)
BLAND = Citation(
    "Bland and Altman",
    1995,
    "Bland JM, Altman DG. Calculating correlation coefficients with repeated observations: part 1, correlation "
    "within subjects. BMJ 1995;310:446.",
)
MCGRAW = Citation(
    "McGraw and Wong",
    1996,
    "McGraw KO, Wong SP. Forming inferences about some intraclass correlation coefficients. Psychological Methods "
    "1996;1:30–46.",
)
CHELUNE = Citation(
    "Chelune et al.",
    1993,
    "Chelune GJ, et al. Individual change after epilepsy surgery: practice effects and base-rate information. "
    "Neuropsychology 1993;7:41–52.",
)
COX = Citation(
    "Cox",
    1972,
    "Cox DR. Regression models and life-tables. Journal of the Royal Statistical Society B 1972;34:187–220.",
)
HARRELL = Citation(
    "Harrell et al.",
    1982,
    "Harrell FE, et al. Evaluating the yield of medical tests. JAMA 1982;247:2543–2546.",
)


def find_cited_references(text: str) -> list[str]:
    """Return the bibliography entries of the citations that occur in `text`, in alphabetical order."""
    citations = (value for value in globals().values() if isinstance(value, Citation))
    return sorted(
        citation.bibliography_entry
        for citation in citations
        if str(citation) in text or f"{citation.authors} ({citation.year})" in text
    )
